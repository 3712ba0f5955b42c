#!/bin/sh
# Installs the four agents on Debian 13, at the versions that grantfs is tested with. The argument "latest" takes the newest.
set -eu
apt-get update -qq
DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends ca-certificates git nodejs npm openssh-client procps ripgrep

modules=/opt/agents/node_modules
npm install --prefix /opt/agents --ignore-scripts --no-audit --no-fund --cache /tmp/npm \
	"@anthropic-ai/claude-code@${1:-2.1.358}" \
	"@openai/codex@${1:-0.177.4}" \
	"opencode-ai@${1:-1.19.5}" \
	"@google/gemini-cli@${1:-0.72.0}"

# The packages' own scripts would only put these native programs in place.
arch=$(node -p process.arch)
ln -s "$modules/@anthropic-ai/claude-code-linux-$arch/claude" "$modules/opencode-linux-$arch/bin/opencode" \
	"$modules/.bin/codex" "$modules/.bin/gemini" /usr/local/bin
rm -rf /tmp/npm /var/lib/apt/lists/* "$modules"/*-baseline "$modules"/*-musl "$modules"/@*/*-musl

useradd --create-home --uid 1000 agent

# An image with Claude Code, Codex, opencode and Gemini CLI. It holds nothing of grantfs: add your project's tools.
FROM debian:trixie-slim
COPY install.sh /tmp/install.sh
RUN /tmp/install.sh && rm /tmp/install.sh

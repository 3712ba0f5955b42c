// Package agents has the settings with which coding agents find the model gateway and learn of the grant. None of them
// answers a permission prompt for the user. It does no I/O.
package agents

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/grantfs/grantfs/grantd/api"
	"github.com/grantfs/grantfs/grantd/grant"
)

// dir holds the files for which an agent has no place of its own.
const dir = "/etc/grantfs/agents"

// Settings are defaults. A variable or a file that the image or the client supplies takes the place of one here.
type Settings struct {
	// Variables hold NAME=VALUE.
	Variables []string
	// Files are found by their paths in the sandbox.
	Files map[string]string
}

// For returns the settings of a sandbox to which grantd gives the variables in granted. Without models it has none.
func For(claims *grant.Claims, granted []string) Settings {
	if len(claims.Models) == 0 {
		return Settings{}
	}
	env, text := byName(granted), instructions(claims)
	return Settings{
		Variables: []string{
			"IS_SANDBOX=1",    // Claude Code, which otherwise refuses some flags to root
			"SANDBOX=grantfs", // Gemini CLI
			// A new home has no list of trusted folders, without which Gemini CLI does not start. It still asks about tools.
			"GEMINI_CLI_TRUST_WORKSPACE=true",
			"OPENCODE_CONFIG=" + dir + "/opencode.json", "OPENCODE_DISABLE_MODELS_FETCH=1",
		},
		Files: map[string]string{
			dir + "/GEMINI.md":                                 text,
			dir + "/opencode.json":                             opencode(env),
			"/etc/claude-code/.claude/rules/grantfs.md":        text,
			"/etc/claude-code/managed-settings.d/grantfs.json": claude(env),
			"/etc/codex/config.toml":                           codex(env, text),
			"/etc/gemini-cli/system-defaults.json":             gemini,
		},
	}
}

// byName reads items of the form NAME=VALUE.
func byName(items []string) map[string]string {
	values := map[string]string{}
	for _, item := range items {
		name, value, _ := strings.Cut(item, "=")
		values[name] = value
	}
	return values
}

// quote returns a string of JSON, which is one of TOML too.
func quote(s string) string {
	quoted, _ := json.Marshal(s) // a string always has an encoding
	return string(quoted)
}

// claude passes the placeholder as a token. Given a key, Claude Code wants it approved, and tries to log in meanwhile.
func claude(env map[string]string) string {
	return fmt.Sprintf(`{"env": {
  "ANTHROPIC_API_KEY": "",
  "ANTHROPIC_AUTH_TOKEN": %s,
  "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
  "CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL": "1"
}}
`, quote(env["ANTHROPIC_API_KEY"]))
}

// codex names a provider, since Codex ignores OPENAI_BASE_URL. Its own sandbox cannot start inside this one.
func codex(env map[string]string, instructions string) string {
	return fmt.Sprintf(`model_provider = "grantfs"
sandbox_mode = "danger-full-access"
check_for_update_on_startup = false
web_search = "disabled"
developer_instructions = %s

[analytics]
enabled = false

[features]
plugins = false

[model_providers.grantfs]
name = "grantfs"
base_url = %s
env_key = "OPENAI_API_KEY"
`, quote(instructions), quote(env["OPENAI_BASE_URL"]))
}

// opencode enables only the providers that can be called, since it takes its default model from any that has a key.
func opencode(env map[string]string) string {
	callable := byName(strings.Split(env[api.ModelsVariable], ","))
	var enabled, providers []string
	for _, p := range []struct{ api, name, variable string }{
		{"anthropic", "anthropic", "ANTHROPIC_BASE_URL"}, {"openai", "openai", "OPENAI_BASE_URL"}, {"gemini", "google", "GOOGLE_GEMINI_BASE_URL"},
	} {
		if callable[p.api] != "" {
			enabled = append(enabled, quote(p.name))
			providers = append(providers, fmt.Sprintf(`%q: {"options": {"baseURL": %s}}`, p.name, quote(env[p.variable])))
		}
	}
	// Its own choice among OpenAI's models is one in pro mode, whose cost has no bound.
	var model string
	if callable["openai"] != "" && callable["anthropic"] == "" {
		model = ` "model": ` + quote("openai/"+callable["openai"]) + ","
	}
	return fmt.Sprintf(`{
  "$schema": "https://opencode.ai/config.json",%s
  "autoupdate": false,
  "instructions": [%s],
  "enabled_providers": [%s],
  "provider": {%s}
}
`, model, quote(dir+"/GEMINI.md"), strings.Join(enabled, ", "), strings.Join(providers, ", "))
}

// gemini chooses the kind of login, which would otherwise be asked for.
const gemini = `{
  "security": {"auth": {"selectedType": "gemini-api-key"}},
  "general": {"enableAutoUpdate": false, "enableAutoUpdateNotification": false},
  "privacy": {"usageStatisticsEnabled": false},
  "context": {"includeDirectories": ["` + dir + `"], "loadMemoryFromIncludeDirectories": true}
}
`

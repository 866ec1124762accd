export { AgentboxSandboxClient, type AgentboxSandboxClientOptions } from "./client.js";
export type { AgentboxSandboxSession, AgentboxSandboxSessionState } from "./session.js";

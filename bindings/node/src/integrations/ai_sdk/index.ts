export { AgentboxSandboxSession } from "./session.js";

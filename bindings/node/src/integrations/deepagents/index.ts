export { AgentboxSandbox } from "./sandbox.js";

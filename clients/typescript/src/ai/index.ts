/** A delegation's tools for the Vercel AI SDK. */

export { type Hold, type ToolsOptions, toolsOf } from "./tools.js";

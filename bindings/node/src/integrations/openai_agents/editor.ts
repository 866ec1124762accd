import { isUtf8 } from "node:buffer";
import { posix } from "node:path";
import { type ApplyPatchOperation, applyDiff, type Editor } from "@openai/agents-core";
import {
  SandboxApplyPatchDecodeError,
  SandboxApplyPatchFileNotFoundError,
  SandboxApplyPatchPathError,
} from "@openai/agents-core/sandbox";
import type { Session } from "../../index.js";
import { isMissing, runUtility, statusOf } from "../commands.js";

const LARGEST_EDITED_FILE = 32 << 20;

type Operation<Type> = Extract<ApplyPatchOperation, { type: Type }>;

function rethrowFor(path: string): (error: unknown) => never {
  return (error) => {
    throw isMissing(error) ? new SandboxApplyPatchFileNotFoundError(`File not found: ${path}`) : error;
  };
}

/** The editor behind apply_patch. `resolve` gives the cell's path for one that the model may write. */
export function createEditor(current: () => Promise<Session>, resolve: (path: string) => string): Editor {
  return {
    async createFile({ path, diff }: Operation<"create_file">) {
      const session = await current();
      if (await statusOf(session, resolve(path))) {
        throw new SandboxApplyPatchPathError(`${path} already exists; update it instead`);
      }
      await session.writeFile(resolve(path), applyDiff("", diff, "create"));
    },

    async updateFile({ path, diff, moveTo }: Operation<"update_file">) {
      const session = await current();
      const [from, to] = [resolve(path), resolve(moveTo || path)];
      const bytes = await session.readFile(from, { maxBytes: LARGEST_EDITED_FILE }).catch(rethrowFor(path));
      if (!isUtf8(bytes))
        throw new SandboxApplyPatchDecodeError(`${path} is not UTF-8; use a command instead`);
      // Written in place first, where the session refuses to put masked text over a secret.
      await session.writeFile(from, applyDiff(bytes.toString(), diff));
      if (to === from) return;
      try {
        await runUtility(session, ["mkdir", "-p", posix.dirname(to)]);
        await runUtility(session, ["mv", "-T", from, to]);
      } catch (error) {
        await session.writeFile(from, bytes);
        throw error;
      }
    },

    async deleteFile({ path }: Operation<"delete_file">) {
      await runUtility(await current(), ["unlink", resolve(path)]).catch(rethrowFor(path));
    },
  };
}

import { PolicyError } from "../../index.js";

const LARGEST_FILE = 1 << 30;

export function decode(bytes: Buffer, encoding = "utf-8"): string {
  return Buffer.isEncoding(encoding) ? bytes.toString(encoding) : new TextDecoder(encoding).decode(bytes);
}

export function encode(text: string, encoding = "utf-8"): Buffer {
  if (!Buffer.isEncoding(encoding)) throw new PolicyError(`encoding: Node cannot write "${encoding}"`);
  return Buffer.from(text, encoding);
}

/** Lines count from 1, and the last one of a range has no line break. */
export function linesOf(text: string, first = 1, last = Number.POSITIVE_INFINITY): string {
  const lines = text.split("\n");
  const range = lines.slice(Math.max(first, 1) - 1, Math.max(last, 0)).join("\n");
  return last < lines.length ? range.replace(/\r$/, "") : range;
}

export async function readAll(stream: ReadableStream<Uint8Array>, signal?: AbortSignal): Promise<Buffer> {
  const pieces: Uint8Array[] = [];
  let size = 0;
  const sink = new WritableStream<Uint8Array>({
    write(piece) {
      size += piece.length;
      if (size > LARGEST_FILE) throw new PolicyError("content: a file may be up to 1 GiB");
      pieces.push(piece);
    },
  });
  await stream.pipeTo(sink, { signal });
  return Buffer.concat(pieces);
}

/** The start of the text, without half of a character at its end. */
export function cut(text: string, length: number): string {
  return text.length <= length ? text : text.slice(0, Math.max(length, 0)).replace(/[\ud800-\udbff]$/, "");
}

import { resolve } from "node:path";
import { fileURLToPath } from "node:url";
import type { Path, Policy, SessionOptions } from "../index.js";

function placeOf(path: Path): string | undefined {
  return typeof path === "string" ? /^.*:(\/.*)$/s.exec(path)?.[1] : undefined;
}

/** Where a session sees the host's paths of `read` or `write`. */
export function hostPlaces(kind: "read" | "write", policy: Policy, options: SessionOptions): string[] {
  const paths = [policy.filesystem?.[kind] ?? [], options[kind] ?? []].flat();
  const places = paths.map(
    (path) => placeOf(path) ?? (typeof path === "string" ? path : fileURLToPath(path)),
  );
  return [...new Set(places.map((place) => resolve(place)))];
}

export function overlayPlace({ overlay }: SessionOptions): string | undefined {
  return overlay ? (placeOf(overlay) ?? "/workspace") : undefined;
}

/** Both paths are absolute and normalized. */
export function isWithin(folder: string, path: string): boolean {
  return path === folder || path.startsWith(folder.endsWith("/") ? folder : `${folder}/`);
}

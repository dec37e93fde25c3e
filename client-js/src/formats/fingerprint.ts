/** Turns a request into its `prefix`: names, sizes and hashes, and none of its text. */

import { createHash } from "node:crypto";
import { crc32 } from "node:zlib";
import data from "./data/requests.json";
import type { Fields } from "./json";
import { countLines, cutIntoPieces } from "./pieces";
import { lifetimeSeconds, Prompt, type PromptBlock } from "./prompt";

const TEXT_KINDS = ["system", "user", "assistant"];

type Hash = (bytes: Buffer, speaker?: string) => string;

/** The fields that a request adds to its record. Fingerprints match only if they were made with the same salt. */
export function describeRequest(json: string, salt: string): Fields {
  const prompt = new Prompt(json);
  return { prefix: prefixOf(prompt, keyedHash(salt)), cache_ttl: prompt.cacheTtl, model: prompt.model };
}

/** A checksum reads the text several times faster than a digest would, and the digest then hides it. */
function keyedHash(salt: string): Hash {
  const key = createHash("sha256").update(salt).digest();
  return (bytes, speaker = "") =>
    createHash("sha256")
      .update(key)
      .update(`${speaker} ${bytes.length} ${crc32(bytes)}`)
      .digest("hex")
      .slice(0, 8);
}

/** What is undefined here is left out of the JSON. */
function prefixOf(prompt: Prompt, hash: Hash): Fields {
  const { automaticMarker, cacheOptions } = prompt;
  const toCut = textsToCut(prompt.blocks);
  const blocks = prompt.blocks.map((block) => {
    const marker = block.markers.at(-1);
    return {
      name: block.name,
      kind: block.kind,
      hash: hash(block.spelled, block.speaker),
      bytes: block.size,
      marker: marker && lifetimeSeconds(marker.ttl || cacheOptions.ttl),
      pieces: toCut.includes(block) ? piecesOf(block.spelled, hash) : undefined,
    };
  });
  const settings = [...prompt.settings].map(([name, spelled]) => [name, hash(spelled)]);
  return {
    key: hash(Buffer.alloc(0)),
    blocks,
    settings: settings.length > 0 ? Object.fromEntries(settings.sort()) : undefined,
    automatic_marker: automaticMarker && lifetimeSeconds(automaticMarker.ttl),
    explicit: cacheOptions.mode === "explicit" || undefined,
    server_state: prompt.serverState || undefined,
  };
}

function piecesOf(text: Buffer, hash: Hash): Fields | undefined {
  const pieces = cutIntoPieces(text);
  if (pieces.length === 1) return undefined;
  return {
    hashes: pieces.map((piece) => hash(piece)),
    bytes: pieces.map((piece) => piece.length),
    lines: pieces.map((piece, index) => countLines(piece, index === pieces.length - 1)),
  };
}

/** The first long texts, where a change loses the most, and any other that is much of the request. */
function textsToCut(blocks: PromptBlock[]): PromptBlock[] {
  const { min_text_bytes, first_texts, one_text_above_blocks, min_share_of_request } = data.pieces;
  const first = blocks.length > one_text_above_blocks ? 1 : first_texts;
  const large = min_share_of_request * blocks.reduce((sum, block) => sum + block.size, 0);
  return blocks
    .filter((block) => block.isText && block.size >= min_text_bytes && TEXT_KINDS.includes(block.kind))
    .filter((block, index) => index < first || block.size >= large);
}

/** Cuts a long text at line ends that its content chooses, so that an edit leaves the other pieces as they were. */

import { crc32 } from "node:zlib";
import data from "./data/requests.json";

const RULES = data.pieces;
const NEWLINE = 0x0a;

interface Line {
  /** The offset just past its newline. */
  end: number;
  checksum: number;
}

export function cutIntoPieces(text: Buffer): Buffer[] {
  const cuts = text.length > RULES.sampled_above_bytes ? sampledCuts(text) : winnowedCuts(text);
  const starts = [0, ...cuts.filter((cut) => cut < text.length)].slice(0, RULES.max_pieces);
  return starts.map((start, index) => text.subarray(start, starts[index + 1]));
}

/** How many lines a piece has. A newline at its end starts no new one. */
export function countLines(piece: Buffer): number {
  const text = piece.toString("latin1", 0, piece.length - 1); // a string is searched faster than a buffer
  let lines = 1;
  for (let at = text.indexOf("\n"); at >= 0; at = text.indexOf("\n", at + 1)) lines++;
  return lines;
}

/**
 * Cuts after the line with the highest checksum in every window of lines (Schleimer et al., "Winnowing", 2003).
 *
 * No piece is longer than a window, and an edit moves only the cuts within a window of it.
 */
function winnowedCuts(text: Buffer): number[] {
  const lines = linesBetween(text, 0, text.length);
  const window = powerOfTwo(lines.length / RULES.windows_in_text);
  const cuts = [];
  let chosen: Line | undefined;
  for (const [first, last] of lines.slice(window - 1).entries()) {
    if (!chosen || chosen === lines[first - 1]) {
      chosen = highest(lines.slice(first, first + window).reverse()); // of equals, the latest
    } else if (last.checksum > chosen.checksum) {
      chosen = last;
    } else {
      continue;
    }
    cuts.push(chosen.end);
  }
  return cuts;
}

/** Skips a stride, and cuts after the line with the highest checksum among the few that follow. */
function sampledCuts(text: Buffer): number[] {
  const stride = powerOfTwo(text.length / RULES.strides_in_text);
  const cuts = [];
  for (let cut = text.indexOf(NEWLINE, stride) + 1; cut > 0; cut = text.indexOf(NEWLINE, cut + stride) + 1) {
    const wholeLines = linesBetween(text, cut, cut + RULES.sample_bytes).slice(0, -1);
    if (wholeLines.length > 0) cut = highest(wholeLines).end;
    cuts.push(cut);
  }
  return cuts;
}

function linesBetween(text: Buffer, start: number, stop: number): Line[] {
  let end = start;
  const lengths = text
    .toString("latin1", start, stop)
    .split("\n")
    .map((line) => line.length);
  return lengths.map((length) => {
    const checksum = crc32(text.subarray(end, end + length));
    end += length + 1;
    return { end, checksum };
  });
}

/** Of equals, the first. */
function highest(lines: Line[]): Line {
  return lines.reduce((best, line) => (line.checksum > best.checksum ? line : best));
}

/** Sizes go in steps, so that texts of about one length are cut alike. */
function powerOfTwo(atMost: number): number {
  return 2 ** Math.max(31 - Math.clz32(atMost), 0);
}

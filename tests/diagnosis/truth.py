"""The true cause of each missed token, from the whole text of every prompt and not from any usage record."""

from collections import Counter, defaultdict


def true_causes(requests, replies):
    """For each request, its missed tokens by (cause, block)."""
    times_sent = Counter(block.text for request in requests for block in request.blocks)
    entries = defaultdict(dict)  # prefix -> cache -> (readable, expires)
    prefixes, texts = set(), set()
    for request, reply in zip(requests, replies, strict=True):
        keys, ends, key, end = [], [], 0, 0
        for block in request.blocks:
            keys.append(key := hash((key, block.text)))
            ends.append(end := end + block.tokens)
        cache = request.model, request.region

        causes, older, behind = Counter(), None, (0, ("single_use", None))
        for block, key, end in reversed(list(zip(request.blocks, keys, ends, strict=True))):
            if end <= reply.read:
                break
            if key in entries and older in (None, "expired"):  # a longer entry holds these tokens too
                older = _why_again(entries[key], cache, request.at)
            if older:
                why = older, None
            elif key in prefixes:  # it was never an entry itself, so it shares the fate of the one it is in
                why = behind[1]
            elif block.text in texts:
                changed = next(b for b in request.blocks if b.text not in texts or " document " in b.text)
                why = "prefix_changed", changed.name
            else:
                why = "first_use" if times_sent[block.text] > 1 else "single_use", None
            behind = max(behind, (block.tokens, why), key=lambda pair: pair[0])
            causes[why] += min(block.tokens, end - reply.read)
        if request.automatic:
            causes["single_use", None] += request.other_tokens
        yield causes

        prefixes.update(keys)
        texts.update(block.text for block in request.blocks)
        for block, key, end in zip(request.blocks, keys, ends, strict=True):
            if (block.breakpoint or request.automatic) and end >= 1024:
                readable, expires = entries[key].get(cache, (0, 0))
                ready = request.at + (reply.wait if end > reply.read else 0)
                entries[key][cache] = min(readable, ready) if expires >= request.at else ready, request.at + request.ttl


def _why_again(copies, cache, at):
    readable, expires = copies.get(cache, (0, 0))
    if expires >= at:
        # Live and readable, it was missed only by an automatic cache's rounding.
        return "concurrent" if at < readable else None
    return "other_cache" if any(expires >= at for _, expires in copies.values()) else "expired"

"""Users' files become calls, as a stream.

`sources` finds and opens them. `json_text` and `table` split them into records, and `transcripts` picks the replies
out of Claude Code's. `reader` hands each record to `usage`, and keeps what went wrong in a `Remarks`.
"""

"""Users' files become calls, as a stream.

`sources` finds and opens them, and `json_text` and `table` split them into records. `exports` rewrites the records of
other tools. `reader` hands each record to `usage`, keeps what went wrong in a `Remarks`, and leaves to `repeats` the
calls that may be logged more than once. Rows that add up many calls go to `totals` instead.
"""

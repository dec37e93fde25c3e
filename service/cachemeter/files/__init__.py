"""Users' files become calls, as a stream.

`reader` goes through the files that `sources` finds and opens. `one_file` splits each into records, with `json_text`
or `table`, and `exports` rewrites the records of other tools. `counting` hands them to `usage`, and leaves to `repeats`
the calls that may be logged more than once. Rows that add up many calls go to `totals`,
and what went wrong to `remarks`.
"""

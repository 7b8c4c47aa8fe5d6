"""Running a compiled function without its Python, where nothing could tell the difference.

`paths` chooses how each call runs. A `study` follows one call: `follower` sees its instructions, `reach` notes what
they read, and `call_log` its ops. If the call changed nothing that Lamina cannot repeat, that gives a `replay`: its
`guards` check that all it read is as it was, one program runs, and code from `rebuilding` makes the result.
"""

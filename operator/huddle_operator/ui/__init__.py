"""`huddle ui`: a live, read-only page.

    API server -> feed -> mirror -> overview -> tables -> server -> web/ (the browser)
                 (loop)   (one worker thread)           (loop)

`live` joins the parts. Only the worker touches the mirror, so the server answers while a large cluster is drawn.
A second mirror and thread explain gangs. `pulse` tells whether the operator is running.
"""

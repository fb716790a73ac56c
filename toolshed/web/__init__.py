"""The web app. Its interface is `toolshed ui`; nothing in this package is public.

A page is a module here with `router(site)`, served under `api/<page>`, and `static/<page>.js` and `.css`.
Only `server`, `site` and `demo_views` can be imported without the `web` extra.
"""

"""How calls and buffers travel between processes.

`base.Transport` is the interface. `to_pool` and `to_worker` hold both ends of a call's two hops, and choose
between Ray and a `local_socket` with shared memory (`segments`). `gateway_client` and `gateway` carry the
first hop over TCP, for clients outside the cluster. Both kinds of socket speak `rpc`.
"""

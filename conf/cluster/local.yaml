# A private Ray cluster on this machine, reachable over loopback only.
kind: local

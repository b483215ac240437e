"""Commits, leases, inboxes and steering, written once over the store's streams and records.

Each rule is a procedure: a function of a ``View`` that runs within a commit, on the store's time.
"""

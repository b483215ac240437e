"""Who may do what: permits, the rule for each operation, and the keys behind scoped tokens."""

"""The relay itself: who follows which stream, and what each is sent next. Knows no transport."""

"""Settings: their schema, loading them, and resolving them into what each method trains with."""

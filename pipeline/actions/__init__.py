"""What each command does. `pipeline.commands` only parses their options."""

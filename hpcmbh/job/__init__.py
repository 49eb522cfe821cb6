"""A job: its schema, its YAML file, and the defaults that suit its data."""

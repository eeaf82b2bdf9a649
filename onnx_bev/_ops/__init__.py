"""One folder per operator; docs/development.md says what each file holds."""

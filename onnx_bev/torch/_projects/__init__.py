"""The upstream projects that we know: a folder for each, with its record as `PROJECT`."""

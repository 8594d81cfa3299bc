"""rootport. Nothing in this package is a public Python interface; see docs/compatibility.md."""

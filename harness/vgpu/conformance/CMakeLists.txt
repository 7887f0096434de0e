# Conformance programs.

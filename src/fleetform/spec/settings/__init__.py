"""The models of a fleet file. The JSON Schema and the reference page are made from them."""

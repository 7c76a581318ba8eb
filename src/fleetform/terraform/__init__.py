"""The bridge to Terraform: `convert` and the reading of a state lead in, and `export` out."""

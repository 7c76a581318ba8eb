"""The bridge to Terraform: `convert` and `adopt` lead in, and `export` leads back out."""

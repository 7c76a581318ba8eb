"""Reads what a Terraform state holds from the cloud, as settings for `adopt`."""

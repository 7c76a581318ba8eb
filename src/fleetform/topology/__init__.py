"""What a fleet file means on any cloud. Drivers only translate this into their resources."""

"""EC2 and Network Load Balancers. docs/aws.md says how the settings map."""

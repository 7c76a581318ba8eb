"""Load balancers on Octavia. `balancing.Balancing` is the way in."""

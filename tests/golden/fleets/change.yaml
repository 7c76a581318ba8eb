# Laid over each rich fleet once it runs: a new node, a roll, and updates in place.
groups:
  app:
    count: 3
    generation: 1

nodes:
  db:
    protect: false
    metadata: {env: null, tier: data}
    volumes:
      data: {size: 15}
      scratch: {size: 5}
    allow: [{port: 5433, from: [app, 198.51.100.0/24]}]

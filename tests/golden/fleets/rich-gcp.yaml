# Most of what a file can ask of Google Cloud.
# tests/compatibility gives it to each release too, so it holds no newer setting.
fleet: rich
id: 3f9a
cloud: gcp
vars: {env: staging}

defaults:
  flavor: n1-standard-2
  image: debian-cloud/debian-12
  metadata: {env: "{{ vars.env }}", role: "{{ node }}"}
  nics: [{network: front}]

groups:
  app:
    count: 2
    retired: [2]
    zones: [us-east1-b, us-east1-c]
    server_group: spread
    allow:
      - {port: 22, from: [192.0.2.0/24, db]}
      - {port: 8000-8100, from: [app]}
      - {protocol: icmp, from: [db]}
    user_data_template: |
      #!/bin/sh
      echo {{ node }} in {{ zone }} of {{ vars.env }}
      echo db={{ nodes.db.ip }} gate={{ load_balancers.gate.address }}
      echo{% for peer in groups.app %} {{ peer.name }}={{ peer.ip }}{% endfor %}

nodes:
  db:
    zone: us-east1-b
    protect: true
    generation: 2
    boot_volume: {size: 30}
    volumes:
      data: {size: 10}
      logs: {size: 20, type: pd-ssd}
    allow: [{port: 5432, from: [app]}]
    ssh_keys:
      ops: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA/AB5XqPcWu8WvqBu/C9+mHO8oTHeKw/Ci/3R48MFRV example"
    user_data: |
      #!/bin/sh
      echo "${HOME}" é
    floating_ip: true
    labels: {team: data}
    tags: [db]
    local_ssds: 1
    service_account: default
    nics: [{network: front}, {network: back}]

load_balancers:
  gate:
    floating_ip: true
    per_node:
      ssh: {targets: [app, db], first_port: 2200, target_port: 22}
    services:
      web: {targets: [app], port: 80, target_port: 8080, health: {http: /healthz}}

# Most of what a file can ask of OpenStack.
# tests/compatibility gives it to each release too, so it holds no newer setting.
fleet: rich
id: 3f9a
cloud: openstack
vars: {env: staging}

defaults:
  flavor: m1.small
  image: ubuntu-22.04
  metadata: {env: "{{ vars.env }}", role: "{{ node }}"}
  nics: [{network: private}]

groups:
  app:
    count: 2
    retired: [2]
    zones: [nova, az2]
    server_group: soft-anti-affinity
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
    zone: nova
    protect: true
    generation: 2
    boot_volume: {size: 30}
    volumes:
      data: {size: 10}
      logs: {size: 20, type: ceph-hdd}
    allow: [{port: 5432, from: [app]}]
    ssh_keys:
      ops: "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIA/AB5XqPcWu8WvqBu/C9+mHO8oTHeKw/Ci/3R48MFRV example"
    user_data: |
      #!/bin/sh
      echo "${HOME}" é
    floating_ip: floating
    key_pair: my_key_pair
    config_drive: true
    tags: [db]
    nics:
      - {network: private, tags: [front], description: the front}
      - {network: be, security_groups: [permit_all], allowed_address_pairs: [10.9.0.0/24]}
      - {network: mgmt, hotplug: true}

load_balancers:
  gate:
    network: private
    floating_ip: floating
    allow: [192.0.2.0/24]
    per_node:
      ssh: {targets: [app, db], first_port: 2200, target_port: 22}
    services:
      web: {targets: [app], port: 80, target_port: 8080, health: {http: /healthz}}

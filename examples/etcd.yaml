# Three etcd members behind a balancer. A new image rolls through them and loses no write.
fleet: kv
cloud: openstack

groups:
  etcd:
    count: 3
    flavor: m1.xs
    image: debian-12
    key_pair: my_key_pair
    nics: [{network: private}]
    volumes: {data: {size: 1, mount: /srv/etcd}}
    allow:
      - {port: 22, from: 192.0.2.0/24}  # Where fleetform runs.
      - {port: 2379, from: [192.0.2.0/24, 10.10.0.0/16]}  # And the balancer's subnet.
      - {port: 2380, from: etcd}
    rollout:
      healthy: {http: "http://{ip}:2379/health"}
      # A leader that is stopped hands over first, which spares the cluster an election.
      before: {ssh: sudo systemctl stop etcd, user: debian}
      ready: [{cloud_init: true}, {http: "http://{ip}:2379/health"}]
    user_data_template: |
      #!/bin/sh -e
      command -v etcd || { apt-get update && apt-get install -y etcd-server; }
      chown -R etcd: /srv/etcd
      cat >/etc/default/etcd <<END
      ETCD_NAME={{ node }}
      ETCD_DATA_DIR=/srv/etcd/data
      ETCD_LISTEN_PEER_URLS=http://0.0.0.0:2380
      ETCD_LISTEN_CLIENT_URLS=http://0.0.0.0:2379
      ETCD_INITIAL_ADVERTISE_PEER_URLS=http://{{ nodes[node].ip }}:2380
      ETCD_ADVERTISE_CLIENT_URLS=http://{{ nodes[node].ip }}:2379
      ETCD_INITIAL_CLUSTER={% for peer in groups.etcd %}{{ peer.node }}=http://{{ peer.ip }}:2380{{ "" if loop.last else "," }}{% endfor %}
      ETCD_HEARTBEAT_INTERVAL=500
      ETCD_ELECTION_TIMEOUT=5000
      # Without it, a member that boots again can unseat the leader.
      ETCD_PRE_VOTE=true
      END
      systemctl enable --no-reload etcd
      systemctl restart --no-block etcd

load_balancers:
  front:
    network: private
    floating_ip: floating
    allow: 192.0.2.0/24  # Its clients. This etcd asks for no password.
    services:
      kv: {targets: [etcd], port: 2379, health: {http: /health}}

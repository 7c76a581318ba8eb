# What the tests of the AWS sandbox have it stock.
fleet: k8s
cloud: aws
region: us-east-1

defaults:
  flavor: t2.large
  image: ami-12c6146b
  iam_instance_profile: k8s-node
  nics: [{subnet: k8s-private}]
  metadata: {Type: "{{ group }}"}

groups:
  control-plane: {count: 1}
  worker: {count: 3}

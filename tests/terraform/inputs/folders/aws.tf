provider "aws" {
  region = "eu-west-1"
  default_tags { tags = { env = "test" } }
}
data "aws_ami" "debian" {
  owners = ["136693071363"]
  filter {
    name   = "name"
    values = ["debian-12-*"]
  }
}
resource "aws_key_pair" "ops" {
  public_key = "ssh-ed25519 AAAA ops"
}

resource "aws_vpc" "lan" {
  cidr_block = "10.1.0.0/16"
}
resource "aws_subnet" "inside" {
  vpc_id            = aws_vpc.lan.id
  cidr_block        = cidrsubnet(aws_vpc.lan.cidr_block, 8, 1)
  availability_zone = "eu-west-1b"
  tags              = { Name = "inside" }
}
resource "aws_internet_gateway" "out" {
  vpc_id = aws_vpc.lan.id
}
resource "aws_route_table" "out" {
  vpc_id = aws_vpc.lan.id
  route {
    cidr_block = "0.0.0.0/0"
    gateway_id = aws_internet_gateway.out.id
  }
}
resource "aws_route_table_association" "out" {
  subnet_id      = aws_subnet.inside.id
  route_table_id = aws_route_table.out.id
}

resource "aws_security_group" "https" {
  name   = "https"
  vpc_id = aws_vpc.lan.id
  ingress {
    protocol    = "tcp"
    from_port   = 443
    to_port     = 443
    cidr_blocks = ["0.0.0.0/0"]
  }
  egress {
    protocol    = "-1"
    from_port   = 0
    to_port     = 0
    cidr_blocks = ["0.0.0.0/0"]
  }
}
resource "aws_security_group" "sql" {
  name   = "sql"
  vpc_id = aws_vpc.lan.id
}
resource "aws_security_group_rule" "sql" {
  security_group_id        = aws_security_group.sql.id
  type                     = "ingress"
  protocol                 = "tcp"
  from_port                = 5432
  to_port                  = 5432
  source_security_group_id = aws_security_group.https.id
}
resource "aws_vpc_security_group_egress_rule" "sql" {
  security_group_id = aws_security_group.sql.id
  ip_protocol       = "-1"
  cidr_ipv4         = "0.0.0.0/0"
}

resource "aws_instance" "web" {
  count                  = 2
  ami                    = data.aws_ami.debian.id
  instance_type          = "t3.small"
  subnet_id              = aws_subnet.inside.id
  vpc_security_group_ids = [aws_security_group.https.id]
  tags                   = { Name = "web-${count.index + 1}" }
}
resource "aws_eip" "web" {
  count    = 2
  instance = aws_instance.web[count.index].id
}

resource "aws_instance" "db" {
  ami                    = data.aws_ami.debian.id
  instance_type          = "t3.large"
  key_name               = aws_key_pair.ops.key_name
  subnet_id              = aws_subnet.inside.id
  vpc_security_group_ids = [aws_security_group.sql.id]
  root_block_device {
    volume_size = 20
  }
  lifecycle {
    prevent_destroy = true
  }
  # more
}
resource "aws_ebs_volume" "data" {
  availability_zone = aws_instance.db.availability_zone
  size              = 50
}
resource "aws_volume_attachment" "data" {
  instance_id = aws_instance.db.id
  volume_id   = aws_ebs_volume.data.id
  device_name = "/dev/sdh"
}

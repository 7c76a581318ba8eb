"""Settings that load, so that a running fleet stays manageable, but that build no server."""

import pytest

from fleetform.spec.slips import slips

MOUNT = "volumes: {a: {size: 1, mount: %s}}"
DATA = MOUNT % "/srv/data"


@pytest.mark.parametrize(
    ("cloud", "settings", "said"),
    [
        *(
            ("aws", MOUNT % folder, f"Cannot mount on {folder}")
            for folder in ("/etc", "/usr", "/var", "/var/lib", "/boot/efi", "/run/db", "/lib64")
        ),
        ("gcp", f"image: debian-cloud/debian-12, {DATA}", "mount needs cloud-init"),
        ("gcp", f"image: projects/rhel-cloud/global/images/rhel-9, {DATA}", "needs cloud-init"),
        ("openstack", f"image: cirros-0.6.2, {DATA}", "mount needs cloud-init"),
        ("openstack", f"image: Flatcar Stable, {DATA}", "mount needs cloud-init"),
        ("aws", "user_data: boot.yaml", "user_data looks like a file's name"),
        ("gcp", "user_data_template: ./init/boot", "user_data_template looks like a file's name"),
        ("aws", 'user_data: "#!/bin/sh\\nhostname {{ node }}"', "user_data is not a template"),
        ("aws", 'user_data: "echo {{vars.a}}"', "user_data is not a template"),
        ("gcp", 'image: "${var.image}"', "image has Terraform's ${var"),
        ("aws", 'metadata: {a: "x-${count.index}"}', "metadata has Terraform's ${count"),
    ],
)
def test_a_likely_slip_is_found(files, cloud, settings, said):
    [problem] = slips(files.node(settings, cloud))

    assert said in problem.summary and problem.at.line == 5 and problem.fix


@pytest.mark.parametrize(
    ("cloud", "settings"),
    [
        *(("aws", MOUNT % each) for each in ("/var/lib/mysql", "/home", "/usr/local/db", "/runs")),
        ("gcp", "image: debian-cloud/debian-12"),
        ("gcp", f"image: ubuntu-os-cloud/ubuntu-2204-lts, {DATA}"),
        ("openstack", f"image: debian-12, {DATA}"),
        ("openstack", f"image: flatcar-like, verbatim: image, {DATA}"),
        ("aws", 'user_data: "## template: jinja\\n{{ v1.local_hostname }} ${HOME} {{ .node }}"'),
        ("aws", 'user_data_template: "#!/bin/sh\\necho {{ node }}"'),
        ("aws", 'metadata: {a: "${var.a}"}, verbatim: other'),
        ("aws", "user_data: boot.yaml, verbatim: user_data"),
        ("aws", 'user_data: "{{ node }} ${var.a}", verbatim: [user_data]'),
    ],
)
def test_what_is_sound_or_said_to_be_meant_passes(files, cloud, settings):
    assert list(slips(files.node(settings, cloud))) == []


def test_verbatim_takes_known_words_and_changes_no_server(files):
    plain, meant = files.node("user_data: a.sh"), files.node("user_data: a.sh, verbatim: user_data")

    assert plain.user_data_parts == meant.user_data_parts
    assert "Did you mean user_data" in files.problem("nodes: {a: {verbatim: userdata}}").fix

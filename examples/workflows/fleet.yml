# A GitHub Actions workflow: show the plan on a pull request, and apply it on merge.
# Copy it to .github/workflows/, set FLEETFORM below, and add the three secrets.
name: fleet

on:
  pull_request:
    paths: [fleet.yaml]
  push:
    branches: [main]
    paths: [fleet.yaml]
  workflow_dispatch:
    inputs:
      allow_destroy:
        description: Let this run delete or replace servers
        type: boolean
        default: false

env:
  # Your copy of fleetform, pinned to a commit. For AWS or Google Cloud: fleetform[aws], fleetform[gcp].
  FLEETFORM: fleetform @ git+https://git.example.com/OWNER/fleetform.git@COMMIT
  OS_AUTH_TYPE: v3applicationcredential
  OS_AUTH_URL: ${{ secrets.OS_AUTH_URL }}
  OS_APPLICATION_CREDENTIAL_ID: ${{ secrets.OS_APPLICATION_CREDENTIAL_ID }}
  OS_APPLICATION_CREDENTIAL_SECRET: ${{ secrets.OS_APPLICATION_CREDENTIAL_SECRET }}

permissions:
  contents: read

jobs:
  plan:
    # Pull requests from forks get no secrets.
    if: github.event.pull_request.head.repo.full_name == github.repository
    runs-on: ubuntu-latest
    permissions:
      contents: read
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "$FLEETFORM"
      - run: fleetform plan --format markdown > plan.md
      # A plan that a quota is too small for fails, and is still worth reading.
      - if: ${{ !cancelled() }}
        run: test ! -s plan.md || gh pr comment "$NUMBER" --body-file plan.md
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}

  apply:
    if: github.event_name != 'pull_request' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    concurrency: fleet-apply
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "$FLEETFORM"
      # A merge alone never interrupts anything: that takes a run by hand, with the box ticked.
      - if: ${{ !inputs.allow_destroy }}
        run: fleetform apply --yes --lock-timeout 10m --max-effect none
      - if: ${{ inputs.allow_destroy }}
        run: fleetform apply --yes --lock-timeout 10m --allow-destroy

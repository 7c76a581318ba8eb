# A GitHub Actions workflow: show the plan on a pull request, and apply harmless changes on merge.
# For any other change, run it by hand: it saves a plan, waits for approval, and applies that plan.
# Copy it to .github/workflows/, set FLEETFORM below, add the three secrets, and make an environment
# `fleet` with required reviewers. Without those, a run by hand applies its plan unread.
name: fleet

# No `paths` filter: an overlay, a template or any other file that the fleet reads can change it.
on:
  pull_request:
  push:
    branches: [main]
  workflow_dispatch:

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
        with: {fetch-depth: 0}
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

  merge:
    if: github.event_name == 'push'
    runs-on: ubuntu-latest
    concurrency: fleet-apply
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "$FLEETFORM"
      - run: fleetform apply --yes --lock-timeout 10m --max-effect none

  propose:
    if: github.event_name == 'workflow_dispatch' && github.ref == 'refs/heads/main'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "$FLEETFORM"
      - run: fleetform plan --out plan.json --format markdown > "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with: {name: plan, path: plan.json}

  apply:
    needs: propose
    environment: fleet
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with: {fetch-depth: 0}
      - uses: actions/setup-python@v5
        with: {python-version: "3.12"}
      - run: pip install "$FLEETFORM"
      - uses: actions/download-artifact@v4
        with: {name: plan}
      - run: fleetform apply --plan plan.json --allow-destroy --lock-timeout 10m

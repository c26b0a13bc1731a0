# Copy this file to .github/workflows/nightly.yaml.
# Set the repository variables RSIC_STORE, AWS_REGION and AWS_ROLE, and the secret named RSIC_WEBHOOK.
# The role must trust GitHub's OIDC provider, have access to the bucket and allow sessions of 6 hours.
name: nightly

on:
  schedule:
    - cron: "7 1 * * *"
    - cron: "7 9 * * *"
  workflow_dispatch:

permissions:
  contents: read
  id-token: write  # for short-lived AWS credentials

env:
  RSIC_STORE: ${{ vars.RSIC_STORE }}

jobs:
  benchmark:
    if: github.event.schedule != '7 9 * * *'
    # Timings are comparable only on the same type of hardware, and GitHub's hosted runners vary.
    # The runner needs Python 3.11 or later, make and Java.
    runs-on: [self-hosted, linux]
    timeout-minutes: 300
    concurrency: rsic-nightly
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make install
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
          role-duration-seconds: 21600  # the default of one hour could expire during the run
      - run: .venv/bin/rsic nightly jobs/ucm-nightly.yaml
        env:
          RSIC_WEBHOOK: ${{ secrets.RSIC_WEBHOOK }}

  # A nightly run that never started cannot report its own failure.
  # This check uses another runner, so it works even if the benchmark's runner is down.
  check:
    if: github.event.schedule == '7 9 * * *'
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: make install
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.AWS_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: .venv/bin/rsic nightly jobs/ucm-nightly.yaml --check
        env:
          RSIC_WEBHOOK: ${{ secrets.RSIC_WEBHOOK }}

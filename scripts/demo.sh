#!/bin/sh
# Indexes the sample handbooks, then asks one question as two roles of one tenant, and in another tenant.
# The last question is in German, and shares no word with its answer.
set -eu
export RAGWARD_STORE=build/demo RAGWARD_COLLECTION=handbook
question="How much may I spend on a hotel?"

run() {
    printf '\n$ ragward'
    for word; do case $word in *' '*) printf ' "%s"' "$word" ;; *) printf ' %s' "$word" ;; esac done
    printf '\n'
    ragward "$@"
}

run index datasets/sample/acme/everyone --tenant acme --principal role:employee --principal role:manager
run index datasets/sample/acme/managers --tenant acme --principal role:manager
run index datasets/sample/borealis --tenant borealis --principal role:employee

run search "$question" --tenant acme --principal role:employee --top-k 1
run search "$question" --tenant acme --principal role:manager --top-k 2
run search "$question" --tenant borealis --principal role:employee --top-k 1

run search "Wem melde ich ein verlorenes Telefon?" --tenant acme --principal role:employee --top-k 1

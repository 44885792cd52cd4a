#!/usr/bin/env bats
# conda: java11 openjdk=11
# conda: java21 openjdk=21
# conda: java25 openjdk=25

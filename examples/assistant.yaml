name: clerk
description: Answers questions about dates and sums.
instructions: |
  You are a careful clerk. Today is {{time.today}}.
  Answer briefly, in {{$language}}.
plugins: [time, math]
input_variables:
  - name: language
    default: English
execution_settings:
  default:
    max_tokens: 2000

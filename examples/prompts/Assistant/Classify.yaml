name: Classify
description: Work out what the user is asking for.
template: |
  <message role="system">
  Classify the request. Reply with JSON: "type" is "summary" or "image", "text" is what to
  summarize or to draw, and "size" is the picture's size, such as 512x512, if one is given.
  </message>
  <message role="user">{{$input}}</message>
input_variables:
  - name: input
    description: The user's request.
execution_settings:
  default:
    temperature: 0
    response_format:
      type: object
      properties:
        type: { enum: [summary, image] }
        text: { type: string }
        size: { type: string }
      required: [type, text]

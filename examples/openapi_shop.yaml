openapi: 3.1.0
info:
  title: shop
  version: "1.0"
servers:
  - url: http://127.0.0.1:8000
paths:
  /items/{name}:
    parameters:
      - name: name
        in: path
        required: true
        schema: {type: string}
      - name: store
        in: query
        schema: {type: string}
    get:
      operationId: stock
      summary: How many boxes of an item are in stock.
    put:
      operationId: restock
      summary: Set the number of boxes.
      requestBody:
        required: true
        content:
          application/json:
            schema:
              type: object
              required: [boxes]
              properties:
                boxes: {type: integer, minimum: 0}

# An API as people write one by hand, with the habits of YAML that trip readers up.
openapi: 3.0.3
info: {title: Shop, version: 2024-01-02}
x-errors: &errors
  404: {description: Not found}
paths:
  /orders:
    get:
      operationId: listOrders
      summary: List orders
      description: >-
        The newest come first,
        for the café too.
      parameters:
        - &country
          name: country
          in: query
          description: Where they go.
          schema: {type: string, enum: [NO, SE, on]}
        - <<: *country
          name: origin
        - name: since
          in: query
          schema: {type: string, format: date, default: 2024-01-02}
        - {name: X-Tenant, in: header, required: true, schema: {type: string}}
      responses:
        200: {description: The orders}
  /orders/{id}:
    parameters:
      - $ref: "#/components/parameters/Id"
    delete:
      responses:
        <<: *errors
        204: {description: Deleted}
  /orders/{id}/refunds:
    parameters:
      - $ref: "#/components/parameters/Id"
    post:
      operationId: orders/refund
      requestBody:
        required: true
        content:
          application/json:
            schema: {$ref: "#/components/schemas/Refund"}
      responses:
        <<: *errors
        201: {description: Refunded}
components:
  parameters:
    Id: {name: id, in: path, required: true, schema: {type: string, pattern: '^\d+$'}}
  schemas:
    Record:
      type: object
      required: [created]
      properties:
        created: {type: string, readOnly: true}
    Refund:
      allOf:
        - $ref: "#/components/schemas/Record"
        - required: [amount]
          properties:
            amount: {type: integer, minimum: 0, exclusiveMinimum: true, example: 2400}
            note: {type: string, nullable: true}
            line: {$ref: "#/components/schemas/Line"}
    Line:
      type: object
      properties:
        sku: {type: string}
        parts: {type: array, items: {$ref: "#/components/schemas/Line"}}

plugboard:
  process:
    args:
      components:
        - type: ackline.plugboard.MessageDataReader
          args:
            name: orders
            address: orders
            group: invoicing
            field_names: [order, quantity, price]
            retry_policy: {max_attempts: 5, base_delay: 200ms}
        - type: pricing.Total
          args:
            name: pricing
        - type: ackline.plugboard.MessageDataWriter
          args:
            name: invoices
            address: invoices
            field_names: [order, total]
            key_field: order
      connectors:
        - {source: orders.order, target: invoices.order}
        - {source: orders.quantity, target: pricing.quantity}
        - {source: orders.price, target: pricing.price}
        - {source: pricing.total, target: invoices.total}

clouds: {}

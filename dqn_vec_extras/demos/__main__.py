from dqn_vec_extras.demos import main

if __name__ == "__main__":
    main()
